# reweightkit splot configs/splot_rare.yaml
# Fit the peak of the rare channel, B+ -> J/psi pi+, after its tight selection.
data:
  files: sample_data/jpsipi_data.root
variable: B_M
range: [5150, 5450]
species:
  signal: {shape: gauss}
  background: {shape: exponential}
replicas: 100
plots:
  labels: {B_M: '$m(J/\psi\,\pi^+)$'}
  units: {B_M: MeV}
output:
  model: out/rarefit.json
  plots: out/plots/rarefit
