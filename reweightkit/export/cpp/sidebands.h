// The signal weighs 1 in its window and -scale in the sidebands, the background 0 and scale.
struct Weights {
  std::vector<Doubles> windows;  // the signal's, then the sidebands
  double scale;
  Doubles replicas;  // the scale in each
  explicit Weights(Table& t)
      : windows(t.list<Doubles>()), scale(t.number()), replicas(t.list<double>()) {}

  std::size_t species() const { return 2; }

  static bool holds(const Doubles& window, double x) { return x >= window[0] && x <= window[1]; }

  bool covers(const double* x) const {
    for (const Doubles& window : windows)
      if (holds(window, *x)) return true;
    return false;
  }

  double weigh(double x, std::size_t wanted, double by) const {
    if (holds(windows[0], x)) return wanted == 0;
    return wanted == 0 ? -by : by;
  }

  double operator()(const double* x, std::size_t wanted) const { return weigh(*x, wanted, scale); }

  Doubles in_replicas(const double* x, std::size_t wanted) const {
    Doubles result;
    for (const double by : replicas) result.push_back(weigh(*x, wanted, by));
    return result;
  }
};
