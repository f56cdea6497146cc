"""Site classification: count likelihoods, priors and hard filters."""
