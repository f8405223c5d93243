"""Past calls under another policy. What the log cannot settle is carried along as a doubt, and never guessed."""
