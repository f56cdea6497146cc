"""View models: for each type of result, the values that its template renders."""
