# The whole chain: fit the mass, train the reweighter, check it, apply it.
# Each step runs again when its job, or a file that it read, has changed.
REWEIGHTKIT ?= reweightkit

.PHONY: all
all: out/jpsipi_mc_rw.root

out/sweights.root: configs/splot.yaml
	$(REWEIGHTKIT) splot $< --depfile out/splot.d

out/kinematics.json: configs/train_reweighter.yaml out/sweights.root
	$(REWEIGHTKIT) train-reweighter $< --depfile out/train_reweighter.d

# A failed check still writes its report, so what follows depends on a stamp.
out/check.passed: configs/check.yaml out/kinematics.json
	$(REWEIGHTKIT) check $<
	touch $@

out/jpsipi_mc_rw.root: configs/apply.yaml out/check.passed
	$(REWEIGHTKIT) apply $< --depfile out/apply.d

-include out/*.d
