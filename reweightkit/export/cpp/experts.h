// sum_k q_k exp(g_k) / (1 + sum_k exp(g_k)), where g_k and q_k are quadratic in the coordinates.
struct Experts : Predictor {
  std::vector<Coordinate> coordinates;
  std::vector<Doubles> gates, experts;
  explicit Experts(Table& t)
      : Predictor(t), coordinates(t.list<Coordinate>()), gates(t.list<Doubles>()),
        experts(t.list<Doubles>()) {}

  void add(const double* x, const Doubles*, std::size_t count, double* out) const override {
    Doubles monomials;  // 1, each coordinate, then their products
    monomials.reserve(gates[0].size());
    monomials.push_back(1);
    for (const Coordinate& c : coordinates) monomials.push_back(c(x[c.feature]));
    for (std::size_t a = 1; a <= coordinates.size(); ++a)
      for (std::size_t b = a; b <= coordinates.size(); ++b)
        monomials.push_back(monomials[a] * monomials[b]);

    const double* m = monomials.data();
    double above = 0, below = 1;
    for (std::size_t k = 0; k < gates.size(); ++k) {
      const double *gate = gates[k].data(), *expert = experts[k].data();
      double g = 0, q = 0;
      for (std::size_t j = 0, n = monomials.size(); j < n; ++j) {
        g += gate[j] * m[j];
        q += expert[j] * m[j];
      }
      const double e = std::exp(std::min(g, 256.0));
      above += e * q;
      below += e;
    }
    for (std::size_t r = 0; r < count; ++r) out[r] += above / below;
  }
};
