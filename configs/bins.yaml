# reweightkit train-reweighter configs/bins.yaml
# The classic ratio of two histograms, also saved as a TH2.
original: {files: sample_data/jpsik_mc.root, weight: pid_weight}
target: {files: sample_data/data.root, friends: out/sweights.root, weight: sw_signal}
features: [B_PT, nSPDHits]
method:
  name: bins
  edges: [[0, 2500, 4000, 6000, 9000, 40000], []]   # given for B_PT; quantiles for nSPDHits
  n_bins: 8
output:
  model: out/bins.json
  histogram: out/bins.root:ratio
