# Learn the shape of tracks in the drift chambers, and compare the ways to infer a missing segment.
# It reads the files that the simulate job writes; point `path` at your own.
task: train
detector: dc
inputs:
  # A row per track, with wire_1 to wire_6.
  tracks:
    path: ../data/dc/tracks/run_{run}.parquet
  # Whole events teach the clusters' slopes and the noise. They would do alone too, even without labels.
  clusters:
    path: ../data/dc/clusters/run_{run}.parquet
skip_runs: 102   # kept for the evaluation
# The default, the linear baseline and the paper's network. Left out, only the first two are fitted.
methods: [surface, linear, autoencoder]
model: ../models/dc
report: ../reports/dc
