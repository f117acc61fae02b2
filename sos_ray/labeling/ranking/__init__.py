"""Objectness: `label` searches widely and describes each mask, and `merge` ranks by that."""
