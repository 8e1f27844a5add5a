"""From probes that pass or fail to efficiencies and scale factors."""
