"""The front end for models of Android's Neural Networks API."""
