#!/bin/sh
chmod u=r,go= /etc/backup/key
