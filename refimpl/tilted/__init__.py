"""The integrals of moment matching. `matching` chooses among the others."""
