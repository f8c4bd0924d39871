"""One converter for each family of models from elsewhere. Each gives our settings and our weights."""
