NVCC ?= nvcc
NVCCFLAGS ?= -O2 -arch=sm_90

app: main.cpp table.o lookup.o
	$(NVCC) $(NVCCFLAGS) $(LDFLAGS) $^ -o $@

%.o: %.cu
	$(NVCC) $(NVCCFLAGS) -rdc=true -c $< -o $@
