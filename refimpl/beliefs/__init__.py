"""Other ways to hold a Gaussian belief, with the methods that `refimpl.gaussian.Belief` names."""
