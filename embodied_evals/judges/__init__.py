"""Models that answer what physics cannot. They never change a physical verdict."""
