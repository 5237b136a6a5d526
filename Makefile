# Each target is a thin call of `daps` or `wsdec`. docs/commands.md explains the variables.
.PHONY: help install install-test install-peers features anchors train-daps proposals eval \
	train-wsdec eval-wsdec detector captioner demo audit bench check-gpu test test-gpu-kernels lint lock driver
.NOTPARALLEL:
.SILENT:

help:
	echo "make train-daps eval          train DAPs and score its proposals"
	echo "make train-wsdec eval-wsdec   train WS-DEC and score its captions"
	echo "make features anchors proposals  single stages; with VIDEOS=directory, extract them"
	echo "make detector VIDEOS=directory TRAIN=table   from your videos to a detector"
	echo "make captioner VIDEOS=directory TRAIN=table  from your videos to a captioner"
	echo "make demo VIDEO=file          subtitles and a timeline for one video"
	echo "make audit bench check-gpu test test-gpu-kernels lint install"
	echo "Your own data: FEATURES=path FEATURE_STRIDE=frames TRAIN=file TEST=file"
	echo 'Settings: RECIPE=name SET="key=value ..." DEVICE=cpu|cuda SEED=n EPOCHS=n'
	echo 'Experiments: CONFIG=run.toml SEED="0 1 2" SWEEP="width=64/128 ..."'

# Values reach the commands through the environment, unexpanded, so any file name is safe.
DATA_VARIABLES := DATASET FEATURES FEATURE_STRIDE TRAIN TEST TEST2 FPS UNIT TRAIN_SUBSET TEST_SUBSET \
	LABEL_MAP POINT_LENGTH TIME_AXIS
RUN_VARIABLES := $(DATA_VARIABLES) CONFIG RECIPE SET SEED SWEEP EPOCHS THREADS MODEL INIT RUN SAME_ENCODER
VARIABLES := $(RUN_VARIABLES) DEVICE PROTOCOL SCHEDULER VIDEO VIDEOS ENCODER WEIGHTS MEAN PCA OUT ONLY ISA \
	JOBS JOB_DATA SKIP SMALL PAPER_FEATURES BUDGET DESCRIPTION PEER_PYTHON
COMMAND_LINE := $(foreach v,$(.VARIABLES),$(if $(filter command,$(origin $(v))),$(if $(value $(v)),$(v))))
$(foreach v,$(VARIABLES),$(eval override export $(v) := $$(value $(v))))
# In the environment, COLUMNS is the terminal's width.
override export COLUMN_NAMES := $(if $(filter COLUMNS,$(COMMAND_LINE)),$(value COLUMNS))
unexport COLUMNS
option = $${$(2):+--$(1)="$$$(2)"}

DATA := $(call option,dataset,DATASET) $(call option,features,FEATURES) \
	$(call option,feature-stride,FEATURE_STRIDE) $(call option,train,TRAIN) \
	$(call option,test,TEST) $(call option,test,TEST2) $(call option,fps,FPS) $(call option,unit,UNIT) \
	$(call option,train-subset,TRAIN_SUBSET) $(call option,test-subset,TEST_SUBSET) \
	$(call option,columns,COLUMN_NAMES) $(call option,label-map,LABEL_MAP) \
	$(call option,point-length,POINT_LENGTH) $(call option,time-axis,TIME_AXIS)
MODEL_OPTIONS := $(call option,recipe,RECIPE) $(call option,set,SET) $(call option,device,DEVICE)
RUN_OPTIONS := $(DATA) $(MODEL_OPTIONS) $(call option,seed,SEED) $(call option,epochs,EPOCHS) \
	$(call option,config,CONFIG) $(call option,sweep,SWEEP) $(call option,threads,THREADS) \
	$(call option,run,RUN) $(call option,model,MODEL) $(call option,init,INIT) $${SAME_ENCODER:+--same-encoder}
CLUSTER := $(call option,scheduler,SCHEDULER)
ENCODER_FILES := $(call option,weights,WEIGHTS) $(call option,mean,MEAN) $(call option,pca,PCA)
FIT_ON := $(call option,fit-on,TRAIN) $(call option,subset,TRAIN_SUBSET) $(call option,unit,UNIT) \
	$(call option,columns,COLUMN_NAMES)

# Reject variables that no goal reads, so that a typo cannot silently select a default.
reads.anchors := $(RUN_VARIABLES) COLUMNS
$(foreach goal,train-daps train-wsdec proposals eval-wsdec,$(eval reads.$(goal) := $(reads.anchors) SCHEDULER))
reads.eval := $(reads.proposals) PROTOCOL
reads.extraction := VIDEOS ENCODER FEATURES FEATURE_STRIDE WEIGHTS MEAN PCA SCHEDULER TRAIN TRAIN_SUBSET UNIT COLUMNS
reads.features := $(if $(VIDEOS),$(reads.extraction),$(reads.anchors))
reads.detector := VIDEOS TRAIN TEST UNIT COLUMNS TRAIN_SUBSET TEST_SUBSET FEATURE_STRIDE WEIGHTS MEAN \
	CONFIG RECIPE SET SEED SWEEP EPOCHS THREADS RUN SCHEDULER INIT FPS LABEL_MAP POINT_LENGTH
reads.captioner := $(filter-out LABEL_MAP,$(reads.detector))
reads.demo := VIDEO MODEL WEIGHTS MEAN PCA RECIPE SET OUT
reads.audit := $(DATA_VARIABLES) COLUMNS SCHEDULER SET OUT SKIP SMALL PAPER_FEATURES BUDGET DESCRIPTION
reads.bench := ONLY ISA JOBS JOB_DATA EPOCHS
reads.check-gpu := PEER_PYTHON
READ := $(strip $(foreach goal,$(MAKECMDGOALS),$(reads.$(goal))))
TOOL_VARIABLES := DEVICE ENV BIN READY CI HOME PATH SHELL PYTHON% THEANO% \
	%_NUM_THREADS CUDA_% LD_% XDG_% HF_% PIP_% UV_% JAVA_% DASK_% DAPS_FEATURE_CACHE
$(foreach v,$(if $(READ),$(filter-out $(READ) $(TOOL_VARIABLES),$(COMMAND_LINE))),\
	$(error $(v)= has no effect on `make $(MAKECMDGOALS)`; docs/commands.md lists the variables))

ifeq ($(DEVICE),cuda)
ENV := .venv-cuda
READY := driver $(ENV)/installed
CUDA_HOME ?= /usr/local/cuda
export LD_LIBRARY_PATH := $(CURDIR)/$(ENV)/lib:$(CUDA_HOME)/lib64$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))
export LIBRARY_PATH := $(CURDIR)/$(ENV)/lib
export CPATH := $(CURDIR)/$(ENV)/include
else
ENV := .venv
READY := $(ENV)/installed
endif
READY += $(if $(SCHEDULER),$(ENV)/installed-dask)
BIN := $(ENV)/bin

features: $(READY)
ifeq ($(VIDEOS),)
	$(BIN)/daps features $(RUN_OPTIONS)
else
	$(BIN)/daps extract --videos="$$VIDEOS" --out="$${FEATURES:-runs/features.hdf5}" $(ENCODER_FILES) $(CLUSTER) \
		$(call option,encoder,ENCODER) $(call option,stride,FEATURE_STRIDE) $(call option,device,DEVICE) $(if $(PCA),,$(FIT_ON))
endif

anchors: $(READY)
	$(BIN)/daps anchors $(RUN_OPTIONS)

train-daps: $(READY)
	$(BIN)/daps train $(RUN_OPTIONS) $(CLUSTER)

proposals: $(READY)
	$(BIN)/daps proposals $(RUN_OPTIONS) $(CLUSTER)

eval: $(READY)
	$(BIN)/daps test $(RUN_OPTIONS) $(CLUSTER) $(call option,protocol,PROTOCOL)

train-wsdec: $(READY)
	$(BIN)/wsdec train $(RUN_OPTIONS) $(CLUSTER)

eval-wsdec: $(READY)
	$(BIN)/wsdec test $(RUN_OPTIONS) $(CLUSTER)

detector: $(READY)
	$(BIN)/daps detector $(call option,videos,VIDEOS) $(RUN_OPTIONS) $(ENCODER_FILES) $(CLUSTER)

captioner: $(READY)
	$(BIN)/wsdec captioner $(call option,videos,VIDEOS) $(RUN_OPTIONS) $(ENCODER_FILES) $(CLUSTER)

demo: $(READY)
	$(BIN)/python -m experiments.demo $(call option,video,VIDEO) $(call option,model,MODEL) $(ENCODER_FILES) $(MODEL_OPTIONS) \
		$(call option,folder,OUT)

audit: $(READY)
	$(BIN)/daps audit $(DATA) $(CLUSTER) $(call option,device,DEVICE) \
		$(call option,set,SET) $(call option,out,OUT) $(call option,skip,SKIP) \
		$(call option,small,SMALL) $(call option,paper-features,PAPER_FEATURES) \
		$(call option,budget,BUDGET) $(call option,description,DESCRIPTION)

bench: $(ENV)/installed-peers
	$(BIN)/python -m experiments.bench $(call option,only,ONLY) $(call option,isa,ISA)

check-gpu:
	$(MAKE) --no-print-directory DEVICE=cuda driver install-test $(if $(PEER_PYTHON),,install-peers) .check-gpu
.check-gpu:
	$(BIN)/python -m experiments.check_gpu $(call option,peer-python,PEER_PYTHON)

# PoCL is an OpenCL device on the CPU, which runs the same kernels as a GPU. `basic` is its
# single-threaded driver, which has the lowest launch latency.
test-gpu-kernels: .venv-opencl/created
	$(MAKE) --no-print-directory DEVICE=cuda install-test .test-gpu-kernels
.test-gpu-kernels:
	LD_LIBRARY_PATH="$$LD_LIBRARY_PATH:$$PWD/.venv-opencl/lib" OCL_ICD_VENDORS="$$PWD/.venv-opencl/etc/OpenCL/vendors" \
		POCL_DEVICES=basic $(BIN)/python -m pytest --device opencl @tests/common/runtime/gpu/selection.txt

test: $(ENV)/installed-test $(ENV)/installed-dask
	$(BIN)/python $(if $(COVERAGE),-m slipcover) -m pytest -n 2 --dist loadfile

lint: $(ENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(ENV)/installed
install-test: $(ENV)/installed-test
install-peers: $(ENV)/installed-peers

lock:
	uv pip compile --universal --python-version 3.10 --no-header --no-annotate --quiet \
		--extra dask --extra onnx --extra test --extra peers --extra cuda setup.py -o constraints.txt

# Setting up. A stamp is written last, so an interrupted step simply runs again.
PIP_INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

$(ENV)/installed: $(ENV)/created setup.py constraints.txt
	echo "Installing the locked packages into $(ENV)"
	$(PIP_INSTALL) --editable ".$(if $(filter cuda,$(DEVICE)),[cuda])"
	touch $@

$(ENV)/installed-%: $(ENV)/installed
	echo "Installing the $* packages"
	$(PIP_INSTALL) --editable ".[$*]"
	touch $@

# Theano needs Python 3.10 or 3.11. Where there is neither, uv fetches one.
CHECK_PYTHON := import sys, ensurepip; sys.exit(sys.version_info[:2] not in [(3, 10), (3, 11)])
.venv/created:
	for python in $(PYTHON) python3.11 python3.10 python3; do \
		if "$$python" -c '$(CHECK_PYTHON)' 2>/dev/null; then exec "$$python" -m venv .venv; fi; \
	done; \
	echo "Theano needs Python 3.10 or 3.11; getting 3.11 through uv"; \
	PATH="$$PATH:$$PWD/.tools/bin"; \
	{ command -v uv >/dev/null || python3 -m pip install --quiet --target .tools uv \
		|| { python3 -m venv .tools && .tools/bin/pip install --quiet uv; }; } \
	&& uv venv --quiet --seed --allow-existing --python 3.11 .venv \
	|| { echo "No Python 3.10 or 3.11 is available; install one and set PYTHON=its path" >&2; exit 1; }
	touch $@

# PyPI has no pygpu. Its conda package would bring a NumPy that is too old, hence --no-deps.
# `|| true` makes Make 4.2 use a shell, and stops Make from dropping the output on status 127.
CONDA = $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) || true)))
.venv-cuda/created:
	test -n "$(CONDA)" || { echo "DEVICE=cuda: pygpu comes from conda-forge; install micromamba" >&2; exit 1; }
	"$(CONDA)" create -qy -p ./.venv-cuda --override-channels -c conda-forge python=3.10 pip
	"$(CONDA)" install -qy -p ./.venv-cuda --override-channels -c conda-forge --no-deps \
		'pygpu=0.7.6=py310*' libgpuarray=0.7.6
	touch $@

# A separate environment: a second `install` into .venv-cuda would add pygpu's dependencies.
.venv-opencl/created:
	test -n "$(CONDA)" || { echo "test-gpu-kernels: PoCL comes from conda-forge; install micromamba" >&2; exit 1; }
	"$(CONDA)" create -qy -p ./.venv-opencl --override-channels -c conda-forge pocl-cpu-minimal=7.1 clblast=1.5.2
	touch $@

# Fail before the long CUDA set-up if there is no driver.
driver:
	python3 -c 'import ctypes; ctypes.CDLL("libcuda.so.1")' 2>/dev/null || { echo \
		"DEVICE=cuda: no NVIDIA driver (libcuda.so.1) was found; install one, or use DEVICE=cpu" >&2; exit 1; }
