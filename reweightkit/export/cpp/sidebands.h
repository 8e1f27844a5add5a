// The signal weighs 1 in its window and -scale in the sidebands, the background 0 and scale.
struct Weights {
  std::vector<Doubles> windows;  // the signal's, then the sidebands
  double scale;
  explicit Weights(Table& t) : windows(t.list<Doubles>()), scale(t.number()) {}

  static bool holds(const Doubles& window, double x) { return x >= window[0] && x <= window[1]; }

  bool covers(const double* x) const {
    for (const Doubles& window : windows)
      if (holds(window, *x)) return true;
    return false;
  }

  double operator()(const double* x, std::size_t wanted) const {
    if (holds(windows[0], *x)) return wanted == 0;
    return wanted == 0 ? -scale : scale;
  }
};
