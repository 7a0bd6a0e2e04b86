"""`EnvRouter`: one world that is stepped and asked from outside, with no Ray and no sweep."""
