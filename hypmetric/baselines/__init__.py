"""What the trained head is measured against: the tuned controls, and rival hyperbolic heads."""
