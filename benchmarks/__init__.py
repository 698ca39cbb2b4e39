"""Instruments that time the gateway from outside, on loopback. They need Linux."""
