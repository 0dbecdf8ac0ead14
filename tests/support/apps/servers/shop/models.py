from django.db import models


class Order(models.Model):
    customer = models.CharField(max_length=100)
    total = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=10, choices={"open": "Open", "packed": "Packed"}, default="open")
    note = models.TextField(blank=True)

    def __str__(self):
        return f"Order {self.pk} for {self.customer}"
