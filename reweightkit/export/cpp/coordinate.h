// A broken line in one feature, flat beyond its outer knots.
struct Coordinate {
  std::size_t feature;
  double if_missing;
  Doubles knots, values, gradients;
  explicit Coordinate(Table& t)
      : feature(t.index()), if_missing(t.number()), knots(t.list<double>()),
        values(t.list<double>()), gradients(t.list<double>()) {}

  double operator()(double x) const {
    if (std::isnan(x)) return if_missing;
    const std::size_t k = rank(knots, x);
    if (k == 0 || k == knots.size()) return k ? values.back() : values[0];
    return values[k - 1] + gradients[k - 1] * (x - knots[k - 1]);
  }
};
