"""Ways to learn the density ratio of two samples: arrays in, arrays out."""
