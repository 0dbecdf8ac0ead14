from django.contrib import admin

from .models import Order


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ("customer", "total", "status")
    list_filter = ("status",)
    search_fields = ("customer",)
    ordering = ("id",)
    actions = ("mark_packed",)

    @admin.action(description="Mark as packed")
    def mark_packed(self, request, queryset):
        queryset.update(status="packed")
