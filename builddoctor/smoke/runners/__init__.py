"""The ways to start a program: natively, under qemu-user or under Wine."""
