struct Model {
  Categories categories;
  std::vector<Weights> parts;
  explicit Model(Table& t) : categories(t), parts(t.list<Weights>()) {}

  // An event without a weight may be of a category that the fit never saw.
  Outcome evaluate(const Event& event, std::size_t species) const {
    if (!parts[0].covers(event.x)) return {0, Status::outside_fit, {}};
    return {parts[categories.find(event.category)](event.x, species), 0, {}};
  }
};
