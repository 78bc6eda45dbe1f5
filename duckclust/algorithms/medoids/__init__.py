"""PAM and CLARA."""
