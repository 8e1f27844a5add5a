# reweightkit train-reweighter configs/categories.yaml
# A model for each year, with bootstrap replicas. configs/categories_apply.yaml applies it.
original:
  files: sample_data/jpsik_mc.root
  weight: pid_weight
  event_id: [runNumber, eventNumber]
target:
  files: sample_data/data.root
  friends: out/sweights.root
  weight: sw_signal
  event_id: [runNumber, eventNumber]
features: [B_PT, B_ETA, nSPDHits]
categories: [year]
replicas: 100                  # as many as in the mass fit; written as the array branch rw_replicas
output:
  model: out/by_year.json
