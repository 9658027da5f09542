"""A teacher beside a running policy: taking over, handing back, and the policy's questions."""
