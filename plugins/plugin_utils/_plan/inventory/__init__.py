"""Reads the groups, and the variables that several subjects need."""
