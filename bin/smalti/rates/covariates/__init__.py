"""Regional covariates of the mutation rate: their bins, their counts and their fitted effects."""
