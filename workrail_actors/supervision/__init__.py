"""Supervision for pykka actors: starting them in order, restarting them and stopping them."""
