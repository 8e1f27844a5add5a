# reweightkit train-morph configs/morph.yaml
# Correct the simulation's occupancy and vertex quality by new values, and not by weights.
original:
  files: sample_data/jpsik_mc.root
  weight: pid_weight
  event_id: [runNumber, eventNumber]
target:
  files: sample_data/data.root
  models: out/massfit.json             # from configs/splot.yaml
  weight: sw_signal
  event_id: [runNumber, eventNumber]
variables: [nSPDHits, B_VCHI2]         # corrected in this order, each given those before
given: [B_PT, B_ETA]                   # left as they are
replicas: 100                          # as many as in the mass fit
plots:
  original: Simulation
  target: Data
  labels: {B_PT: '$p_T(B^+)$', nSPDHits: SPD hits}
  units: {B_PT: MeV}
output:
  model: out/morph.json
  report: out/morph_report.json
  plots: out/plots/morph
  file: out/jpsik_mc_morph.root        # morph_nSPDHits, morph_B_VCHI2 and morph_status
