"""People's labels, and judges' scores corrected by them."""
