// The weight min(exp(predictor + offset), cap), learned without the events of this fold.
struct Fold {
  std::unique_ptr<Predictor> predictor;
  double offset, cap;
  std::vector<Doubles> replicas;
  explicit Fold(Table& t)
      : predictor(read_predictor(t)), offset(t.number()), cap(t.number()),
        replicas(t.list<Doubles>()) {}

  double uncapped(double log_ratio) const { return std::exp(log_ratio + offset); }
};

// The reweighter of one category.
struct Correction {
  Domain domain;
  double mean;
  Doubles replica_scales;
  double replica_lean;
  std::vector<Fold> folds;
  explicit Correction(Table& t)
      : domain(t), mean(t.number()), replica_scales(t.list<double>()), replica_lean(t.number()),
        folds(t.list<Fold>()) {}

  Outcome evaluate(const Event& event, bool with_replicas) const {
    Outcome out{0, domain.status(event.x), Doubles(with_replicas ? replica_scales.size() : 0)};
    const bool unknown = out.status & Status::missing;
    double used = 0;
    for (const Fold& fold : folds) {
      if (unknown || (event.fold >= 0 && &fold - folds.data() != event.fold)) continue;
      const double weight = fold.uncapped(fold.predictor->predict(event.x));
      if (weight > fold.cap) out.status |= Status::capped;
      out.value += std::min(weight, fold.cap);
      used += 1;
      if (!with_replicas) continue;
      const Doubles log_ratios = fold.predictor->replicas(event.x, fold.replicas);
      for (std::size_t r = 0; r < log_ratios.size(); ++r) {
        const double favour = static_cast<double>(folds.size() * (&fold == &folds[r % folds.size()]));
        const double share = event.fold < 0 ? 1 + replica_lean * (favour - 1) : 1;
        out.replicas[r] += share * std::min(fold.uncapped(log_ratios[r]), fold.cap);
      }
    }
    out.value = unknown ? mean : out.value / used;
    for (std::size_t r = 0; r < out.replicas.size(); ++r)
      out.replicas[r] = (unknown ? mean : out.replicas[r] / used) * replica_scales[r];
    return out;
  }
};

struct Model {
  Categories categories;
  std::vector<Correction> parts;
  explicit Model(Table& t) : categories(t), parts(t.list<Correction>()) {}

  Outcome evaluate(const Event& event, std::size_t output) const {
    return parts[categories.find(event.category)].evaluate(event, output == 1);
  }
};
