# reweightkit measure configs/measure.yaml
# The efficiencies and yields of two channels, and the ratio of their branching fractions.
samples:
  control:
    files: sample_data/jpsik_mc.root
    models: out/kinematics.json          # from configs/train_reweighter.yaml; it gives `rw`
    weight: pid_weight * rw
    define: &selections
      loose: B_PT > 2500
      tight: B_PT > 4000 && K_PT > 1000 && nSPDHits < 350
  rare:
    files: sample_data/jpsipi_mc.root
    models: out/kinematics.json
    weight: pid_weight * rw
    define: *selections
  control_data:
    files: sample_data/data.root
    models: out/massfit.json             # from configs/splot.yaml; it gives `sw_signal`
    weight: sw_signal
    define: *selections
  rare_data:
    files: sample_data/jpsipi_data.root
    models: out/rarefit.json             # from configs/splot_rare.yaml
    weight: sw_signal
    define: *selections
quantities:
  eff_control: {efficiency: loose, of: control}
  eff_rare: {efficiency: tight, of: rare}
  n_control: {yield: loose, of: control_data}
  n_rare: {yield: tight, of: rare_data}
  ratio: (n_rare / eff_rare) / (n_control / eff_control)   # the data were made with 0.04
  spectrum: {histogram: B_PT, edges: [0, 2000, 4000, 6000, 9000, 14000], overflow: true, of: rare}
plots:
  labels: {B_PT: '$p_T(B^+)$'}
  units: {B_PT: MeV}
output:
  table: out/results.tex
  histograms: out/templates.root
  report: out/results.json
  plots: out/plots/results
