# reweightkit train-reweighter configs/train_reweighter.yaml
# Make simulated B+ -> J/psi K+ look like the background-subtracted data.
original:
  files: sample_data/jpsik_mc.root
  weight: pid_weight                   # earlier corrections; the new one comes on top
  event_id: [runNumber, eventNumber]   # keeps an event's candidates in one fold
target:
  files: sample_data/data.root
  models: out/massfit.json             # from configs/splot.yaml
  weight: sw_signal
  event_id: [runNumber, eventNumber]
features: [B_PT, B_ETA, B_IPCHI2, B_VCHI2, nSPDHits]
method: auto                           # or gb, bins, classifier
replicas: 100                          # as many as in the mass fit
plots:
  original: Simulation
  target: Data
  labels: {B_PT: '$p_T(B^+)$'}
  units: {B_PT: MeV}
output:
  model: out/kinematics.json
  report: out/kinematics_report.json
  plots: out/plots/kinematics
