struct Model {
  Categories categories;
  std::vector<Weights> parts;
  explicit Model(Table& t) : categories(t), parts(t.list<Weights>()) {}

  // An event without a weight may be of a category that the fit never saw.
  // The outputs are the species' weights, then their replicas.
  Outcome evaluate(const Event& event, std::size_t output) const {
    const std::size_t species = parts[0].species();
    const std::size_t replicas = output < species ? 0 : parts[0].replicas.size();
    if (!parts[0].covers(event.x)) return {0, Status::outside_fit, Doubles(replicas)};
    const Weights& weights = parts[categories.find(event.category)];
    if (replicas) return {0, 0, weights.in_replicas(event.x, output - species)};
    return {weights(event.x, output), 0, {}};
  }
};
