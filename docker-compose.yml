services:
  glmserve:
    build: .
    # The key travels in plain HTTP, so the service is published on loopback only.
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - data:/data
    restart: unless-stopped

volumes:
  data:
