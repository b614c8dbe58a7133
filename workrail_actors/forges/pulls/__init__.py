"""Each forge's calls for a pull request that WorkTrain has opened."""
