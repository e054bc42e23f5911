# Two crossed layers of bars, with times and two gain ranges, in a beam of ions. Half-way through the last run, one
# sensor's gain drops and another dies.
task: simulate
detector: psd
output: ../data/plane
bars: [2, 2] # along x, along y
channels: {a: -200, b: -130, c: 130, d: 200}
half_widths: [95, 100]
beam_width: [20, 45]
scan_points: 7
events: 2000
flood_events: 10000
photoelectrons: 100
charge: {1: 5, 2: 2, 3: 1, 4: 1, 6: 1} # each charge's share
birks: 0.012
adc_max: 4095
low_gain_ratio: 20
time_resolution: 0.15 # ns
gain_steps: {x0_a: 0.8}
dead_channels: [y1_b]
---
task: train
detector: psd
inputs:
  daq: ../data/plane/daq/run_{run}.parquet
  tracker: ../data/plane/tracker/run_{run}.parquet
bar:
  channels: ../data/plane/channels.parquet # a row per sensor
  pedestals: ../data/plane/pedestal.parquet
  tracker_distance: 400
methods: [likelihood]
held_out: none
model: ../models/plane
report: ../reports/plane
---
task: reconstruct
detector: psd
inputs:
  daq: ../data/plane/flood/daq/run_{run}.parquet
model: ../models/plane
output: ../output/plane-hits
report: ../reports/plane-hits
