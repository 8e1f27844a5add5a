# reweightkit apply configs/apply.yaml
# Carry the correction over to a second channel.
model: out/kinematics.json     # from configs/train_reweighter.yaml
input:
  files: sample_data/jpsipi_mc.root
  weight: pid_weight           # so that rw_total = pid_weight * rw is written too
output:
  file: out/{stem}_rw.root     # a friend tree for each input file
