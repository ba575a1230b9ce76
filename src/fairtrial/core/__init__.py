"""The data types, errors and basic services that every other package imports."""
