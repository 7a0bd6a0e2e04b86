"""Turns an experiment's conditions and plug-ins into run specs with ids."""
