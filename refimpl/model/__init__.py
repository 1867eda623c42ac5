"""What the problem is: definitions that `refimpl` and `accel` share. No filter lives here."""
