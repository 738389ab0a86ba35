"""The sequence predictor, which decodes the fields of chosen queries."""
