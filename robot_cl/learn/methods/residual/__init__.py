"""`method=residual`: a frozen policy, and a small correction that is trained by RLPD."""
