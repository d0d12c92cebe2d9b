"""From the photos, arrays and labels that users have to inputs, and from outputs to what people can read."""
