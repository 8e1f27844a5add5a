// The chance of an outcome in the nominal fit and in its replicas.
struct Chances {
  double value;
  Doubles replicas;
  bool empty;
};

// One fit of ln(passing / failing), as predictor + offset.
struct Odds {
  std::unique_ptr<Predictor> predictor;
  double offset;
  std::vector<Doubles> replicas;
  Doubles replica_offsets;
  std::unique_ptr<Predictor> empty;
  explicit Odds(Table& t)
      : predictor(read_predictor(t)), offset(t.number()), replicas(t.list<Doubles>()),
        replica_offsets(t.list<double>()), empty(read_predictor(t)) {}

  static double chance(double log_odds) { return 1 / (1 + std::exp(-log_odds)); }

  // `sign` is 1 for passing, and -1 for failing.
  void add(const double* x, double sign, Chances& sums) const {
    sums.value += chance(sign * (predictor->predict(x) + offset));
    sums.empty = sums.empty || (empty && empty->predict(x) > 0);
    if (sums.replicas.empty()) return;
    const Doubles log_odds = predictor->replicas(x, replicas);
    for (std::size_t r = 0; r < log_odds.size(); ++r)
      sums.replicas[r] += chance(sign * (log_odds[r] + replica_offsets[r]));
  }
};

// That of one sample. A table of all events stands in for the mean of its folds.
struct Efficiency {
  std::vector<Odds> folds, whole;
  explicit Efficiency(Table& t) : folds(t.list<Odds>()), whole(t.list<Odds>()) {}

  Chances chances(const Event& event, double sign, std::size_t replicas) const {
    Chances out{0, Doubles(replicas), false};
    if (event.fold >= 0) {
      folds[static_cast<std::size_t>(event.fold)].add(event.x, sign, out);
      return out;
    }
    const std::vector<Odds>& fits = whole.empty() ? folds : whole;
    for (const Odds& fit : fits) fit.add(event.x, sign, out);
    out.value /= static_cast<double>(fits.size());
    for (double& value : out.replicas) value /= static_cast<double>(fits.size());
    return out;
  }
};

// One category: the data's efficiency, and for a scale factor the simulation's.
struct Calibration {
  Domain domain;
  double mean, cap, least_chance;
  std::vector<Efficiency> samples;
  explicit Calibration(Table& t)
      : domain(t), mean(t.number()), cap(t.number()), least_chance(t.number()),
        samples(t.list<Efficiency>()) {}

  // What the cap takes from the passing rows goes to the failing ones.
  double scale_factor(double data, double simulation, double sign, bool& capped) const {
    data = std::max(data, least_chance), simulation = std::max(simulation, least_chance);
    const double least = sign < 0 ? 1 - cap * (1 - simulation) : 0;
    const double reachable = std::min(std::max(data, least), cap * simulation);
    capped = reachable != data;
    return reachable / simulation;
  }

  Outcome evaluate(const Event& event, bool with_replicas) const {
    const std::size_t replicas = with_replicas ? samples[0].folds[0].replica_offsets.size() : 0;
    int status = domain.status(event.x);
    if (status & Status::missing) return {mean, status, Doubles(replicas, mean)};
    const bool is_scale_factor = samples.size() > 1;
    const double sign = !is_scale_factor || event.x[domain.low.size()] >= 0.5 ? 1 : -1;
    Chances data = samples[0].chances(event, sign, replicas);
    if (data.empty) status |= Status::outside_training;
    if (is_scale_factor) {
      const Chances simulation = samples[1].chances(event, sign, replicas);
      bool capped = false;
      for (std::size_t r = 0; r < replicas; ++r)
        data.replicas[r] = scale_factor(data.replicas[r], simulation.replicas[r], sign, capped);
      data.value = scale_factor(data.value, simulation.value, sign, capped);
      if (capped) status |= Status::capped;
    }
    return {data.value, status, std::move(data.replicas)};
  }
};

struct Model {
  Categories categories;
  std::vector<Calibration> parts;
  explicit Model(Table& t) : categories(t), parts(t.list<Calibration>()) {}

  Outcome evaluate(const Event& event, std::size_t output) const {
    return parts[categories.find(event.category)].evaluate(event, output == 1);
  }
};
