"""The energy's forces, and the Barzilai-Borwein step."""
