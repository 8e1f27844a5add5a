// A function of the features, with coefficients that replicas refit.
struct Predictor {
  Doubles own;
  explicit Predictor(Table& t) : own(t.list<double>()) {}
  virtual ~Predictor() = default;

  // Add its value, with each of several sets of coefficients, to `out`.
  virtual void add(const double* x, const Doubles* sets, std::size_t count, double* out) const = 0;

  virtual Doubles replicas(const double* x, const std::vector<Doubles>& sets) const {
    Doubles values(sets.size());
    add(x, sets.data(), sets.size(), values.data());
    return values;
  }

  double predict(const double* x) const {
    double value = 0;
    add(x, &own, 1, &value);
    return value;
  }
};

inline std::unique_ptr<Predictor> read_predictor(Table& t);

// What training saw of each feature.
struct Domain {
  Doubles low, high, may_miss;
  explicit Domain(Table& t)
      : low(t.list<double>()), high(t.list<double>()), may_miss(t.list<double>()) {}

  int status(const double* x) const {
    int bits = 0;
    for (std::size_t j = 0; j < low.size(); ++j) {
      if (x[j] < low[j] || x[j] > high[j]) bits |= Status::outside_training;
      if (is_nan(x[j]) && may_miss[j] == 0) bits |= Status::missing;
    }
    return bits;
  }
};
