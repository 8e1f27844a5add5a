# reweightkit measure configs/measure.yaml
# The efficiency of a selection in two channels, and the ratio of their branching fractions.
samples:
  control:
    files: sample_data/jpsik_mc.root
    models: out/kinematics.json          # from configs/train_reweighter.yaml; it gives `rw`
    weight: pid_weight * rw
    define: &selection {selected: B_PT > 4000 && K_PT > 1000 && nSPDHits < 450}
  rare:
    files: sample_data/jpsipi_mc.root
    models: out/kinematics.json
    weight: pid_weight * rw
    define: *selection
  data:
    files: sample_data/data.root
    models: out/massfit.json             # from configs/splot.yaml; it gives `sw_signal`
    weight: sw_signal
    define: *selection
quantities:
  eff_control: {efficiency: selected, of: control}
  eff_rare: {efficiency: selected, of: rare}
  n_control: {yield: selected, of: data}
  # Times the rare channel's yield, this is its branching fraction over the control channel's.
  per_event: eff_control / (eff_rare * n_control)
  spectrum: {histogram: B_PT, edges: [0, 2000, 4000, 6000, 9000, 14000], overflow: true, of: rare}
plots:
  labels: {B_PT: '$p_T(B^+)$'}
  units: {B_PT: MeV}
output:
  table: out/results.tex
  histograms: out/templates.root
  report: out/results.json
  plots: out/plots/results
