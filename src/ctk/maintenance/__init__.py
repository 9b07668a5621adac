"""Commands about a whole project or installation: init, doctor and gc."""
