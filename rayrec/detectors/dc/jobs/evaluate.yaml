# Score the finder on labelled events that it was not trained on: efficiency, gained tracks, fakes and a luminosity scan.
task: evaluate
detector: dc
inputs:
  clusters:
    path: ../data/dc/clusters/run_{run}.parquet
runs: 102
# A list of models compares them on the same events.
model: ../models/dc
report: ../reports/dc-evaluation
